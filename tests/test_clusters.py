import os
import signal
import socket

import dask.config
import numpy as np
import pytest

import skysift
from skysift import InputError, filaments, hi, tiling
from skysift.headless import run_notebook
from skysift.tiling import run_pieces


@pytest.fixture(scope="module")
def cluster(local_cluster):
    with local_cluster(2) as cluster:
        yield cluster


def kill_midway(monkeypatch, cluster, after):
    """Kill a worker once so many pieces have been sent. Return the list of those pieces."""
    cluster.wait_for_workers(2)
    sent, remote = [], tiling.remote

    def counting(client, function):
        call = remote(client, function)

        def send(piece):
            sent.append(piece)
            if piece is sent[min(after, len(sent)) - 1] and len(sent) >= after and victims:
                os.kill(victims.pop(), signal.SIGKILL)
            return call(piece)

        return send

    victims = [cluster.workers[0].pid]
    monkeypatch.setattr(tiling, "remote", counting)
    return sent


def assert_same_tables(first, second):
    assert len(first) > 0
    for name in first.colnames:
        np.testing.assert_array_equal(first[name], second[name], name)


def test_pieces_run_in_the_workers_and_their_errors_come_back(cluster):
    def refuse(_):
        raise InputError("no good")

    with skysift.on_cluster(cluster.scheduler_address):
        assert os.getpid() not in run_pieces(lambda _: os.getpid(), range(8))
        assert list(run_pieces(lambda _: os.getpid(), [0], local=True)) == [os.getpid()]
        with pytest.raises(InputError, match="no good"):
            list(run_pieces(refuse, [0]))


def test_filaments_are_the_local_ones_though_a_worker_dies(cluster, monkeypatch):
    sky = filaments.simulate((300, 1000), seed=4).sky

    def job():
        seg = filaments.segment(sky, tile_size=256)
        return np.asarray(seg.mask.data), filaments.measure(sky, seg, tile_size=256)

    mask, table = job()
    sent = kill_midway(monkeypatch, cluster, after=6)
    with skysift.on_cluster(cluster):
        theirs = job()
    assert len(sent) > 20
    np.testing.assert_array_equal(theirs[0], mask)
    assert_same_tables(table, theirs[1])


@pytest.mark.parametrize(
    "method",
    ["sofia", *(pytest.param(m, marks=pytest.mark.slow) for m in ("default", "mto", "vnet"))],
)
def test_galaxies_are_the_local_ones_though_a_worker_dies(method, cluster, monkeypatch):
    cube = hi.simulate_cube(seed=4).cube
    found = hi.find(cube, method=method)
    sent = kill_midway(monkeypatch, cluster, after=2)
    with skysift.on_cluster(cluster):
        theirs = hi.find(cube, method=method)
    assert len(sent) > 2
    np.testing.assert_array_equal(theirs.labels.data, found.labels.data)
    assert_same_tables(found.catalog, theirs.catalog)


def test_an_absent_scheduler_is_named(tmp_path):

    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        for place in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", str(tmp_path / "no.json")):
            with pytest.raises(InputError, match="scheduler"), skysift.on_cluster(place):
                pass


@pytest.mark.slow
def test_a_batch_and_a_notebooks_tiles_go_to_the_scheduler(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    filaments.simulate((200, 300), seed=4).sky.write("map.fits")
    given = {"map_path": "map.fits", "model": "hessian", "scheduler": cluster.scheduler_address}
    tasks = cluster.scheduler.n_tasks
    _, (outcome,) = skysift.run_batch("segmentation", [{"threshold": 0.5}], given)
    assert (outcome.state, outcome.message) == ("done", "")
    assert tasks < (tasks := cluster.scheduler.n_tasks)
    run_notebook("segmentation", given | {"output_dir": "tiled"})
    assert cluster.scheduler.n_tasks > tasks + 6
    whole, tiled = map(skysift.open_run, (outcome.job.folder, "tiled"))
    assert_same_tables(whole.filaments, tiled.filaments)
