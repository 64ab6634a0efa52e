"""Remake the compact V-Net that skysift ships: ``python -m skysift.hi.vnet.remake FOLDER``."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from skysift.cubes import Cube
from skysift.hi import mocks

from .learning import train_vnet
from .models import TrainedVNet

STEPS, CUBES = 3500, 80
SHAPE = (128, 144, 144)
#: Pure noise, sampled like Apertif, reaches this logit about once in 50 million voxels.
MIN_SCORE = 9.0
#: Populations in turn, each with its number of galaxies a cube. Most are near the limit of
#: detection; the others teach the masks of bright and of large galaxies.
_FAINT = mocks.Population(snr=(6, 40), log_snr=True, diameter_beams=(0.7, 6))
_BRIGHT = mocks.Population(snr=(20, 400), log_snr=True, diameter_beams=(0.7, 9))
_LARGE = mocks.Population(snr=(40, 3000), log_snr=True, diameter_beams=(5, 16))
_POPULATIONS = [(_FAINT, 36)] * 5 + [(_BRIGHT, 16), (_FAINT, 36), (_LARGE, 5)]


def _survey(random: np.random.Generator) -> mocks.Survey:
    """Draw a telescope: half the time sampled like Apertif, else in any other usual way."""
    survey = mocks.Survey(edge_noise=random.uniform(1, 1.5))
    if random.random() < 0.5:
        return survey
    minor = survey.pixel_arcsec * random.uniform(2, 5.5)
    return replace(
        survey,
        beam_arcsec=(minor * random.uniform(1, 1.6), minor),
        beam_pa_deg=random.uniform(0, 180),
        channel_khz=float(np.exp(random.uniform(np.log(17), np.log(100)))),
        channel_correlation=mocks.HANNING if random.random() < 0.4 else (),
    )


def simulated_examples(count: int, seed: int) -> Iterator[tuple[Cube, Cube]]:
    """Yield cubes and their truth, with galaxies of every kind and, in half of them, artefacts."""
    for index, random in enumerate(np.random.default_rng([seed, 0x5EED]).spawn(count)):
        population, galaxies = _POPULATIONS[index % len(_POPULATIONS)]
        kinds = [kind for kind in mocks.ARTEFACTS if random.random() < 0.6]
        simulated = mocks.simulate(
            SHAPE,
            galaxies=galaxies,
            population=population,
            survey=_survey(random),
            artefacts=kinds if random.random() < 0.5 else (),
            artefact_density=random.uniform(1, 3),
            seed=int(random.integers(2**32, 2**62)),
        )
        yield simulated.cube, simulated.labels


def remake(
    folder: Path, *, steps: int = STEPS, cubes: int = CUBES, seed: int = 0, device: str = "auto"
) -> TrainedVNet:
    """Train the compact V-Net on simulated cubes and save it in ``folder``.

    An interrupted call goes on from the checkpoint that it left there.
    """
    checkpoint = folder / f"checkpoint-{steps}-{cubes}-{seed}.safetensors"
    trained = train_vnet(
        simulated_examples(cubes, 2 * seed),
        validation=simulated_examples(max(cubes // 16, 1), 2 * seed + 1),
        steps=steps,
        learning_rate=3e-3,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
    )
    training = trained.training | {"data": "simulated cubes"}
    trained = replace(trained, training=training, min_score=MIN_SCORE)
    trained.save(folder)
    checkpoint.unlink(missing_ok=True)
    return trained


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--cubes", type=int, default=CUBES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    remake(**vars(parser.parse_args()))
