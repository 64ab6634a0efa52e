"""Teaching one dense network to answer as any trained model does."""

import hashlib
import math
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from ...arrays import Box
from ...errors import InputError
from ...files import PathLike, refuse_overwrite
from ...maps import SkyMap, as_map
from ...modelfiles import WEIGHTS
from ...resuming import Journal
from ...spikes import blank_spikes
from ...tiling import Tile, run_pieces, tiles, worker_count
from ...training import Batch, Schedule, muon_and_adam, train
from ..filters import gaussian_taps, local_mean
from ..models import STRIDE, Window, load_detector
from ..sampling import to_model_grid
from ..segmentation import stored_precision
from ..unet import as_batch
from .averaging import PatchDetector
from .detector import NetworkDetector
from .minmax import turned
from .student import MinMaxFeatures
from .trained import (
    DENSE,
    PLAIN_OUTPUTS,
    TrainedModel,
    check_destination,
    checkpoint_folder,
    read_trained,
    seeded_network,
    write_trained,
)

STEPS = 6000
FIELD = 256  #: The side of the squares that the teacher labels.
MAX_FIELDS = 600
#: Squares are smoothed by Gaussians of these sigmas in turn, since a map of up to 4.5 pixels a beam
#: reaches the student as it is.
BLURS = (0, 0.6, 0, 1.0, 0)
CROP, BATCH = 96, 4
CHECK = 192  #: The side of the square that is kept from the student, to check it on.
STUDENT = {"outputs": 1, "widths": [24, 40, 56], "depths": [1, 1, 2]}


@dataclass(frozen=True)
class _Field(Window):
    """A square of a map, taken as a map of its own. ``places`` are its pixels on ``sky``."""

    places: tuple[np.ndarray, ...]

    def on_map(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
        height, width = self.grid.shape
        return tuple(at[y.clip(0, height - 1), x.clip(0, width - 1)] for at in self.places)


def _field(sky: SkyMap, grid: SkyMap, box: Box, number: int, hidden: Box | None) -> _Field:
    values = blank_spikes(grid.block(box))
    y, x = np.mgrid[box]
    if hidden is not None:
        rows, columns = (np.arange(part.start, part.stop) for part in hidden)
        values[np.isin(y, rows) & np.isin(x, columns)] = np.nan
    if blur := BLURS[number % len(BLURS)]:
        valid = np.isfinite(values)
        values = np.where(valid, local_mean(values, valid, gaussian_taps(blur, 4)), np.nan)
    turn = number % 8
    places = Window(sky, grid, Tile(box, box)).on_map(*np.indices(values.shape))
    square = SkyMap(turned(values, turn))
    return _Field(sky, square, square.tiles()[0], tuple(turned(at, turn) for at in places))


def distill(
    teacher: PathLike,
    sky: SkyMap,
    folder: PathLike,
    *,
    steps: int = STEPS,
    stride: int = STRIDE,
    seed: int = 0,
    device: str = "auto",
    checkpoints: PathLike | None = None,
) -> TrainedModel:
    """Write to ``folder`` one dense network that imitates ``teacher``, and return it.

    The teacher labels squares of ``sky``, turned and smoothed, at ``stride``; it needs no labels.
    The student learns the mean of a teacher's folds, and takes positions if the teacher does.
    One square is kept from it. Its `agreement` there with the teacher at stride 1 goes into its
    card. The labelled squares and the student are saved as they grow in ``checkpoints``, from
    where the same call goes on.
    """
    if steps < 1:
        raise InputError(f"steps={steps} must be 1 or more.")
    sky, model = as_map(sky), read_trained(teacher)
    sky.require_values()
    refuse_overwrite(folder, [model.folder])
    check_destination(folder)
    card = _student_card(model)
    features = model.features or MinMaxFeatures()
    detector = cast(NetworkDetector, load_detector(teacher, device, stride))
    detector.areas = None
    grid = to_model_grid(sky, detector.model_pixel(sky))
    rng = np.random.default_rng(seed)
    count = min(math.ceil(steps ** (2 / 3) / 5), MAX_FIELDS)
    check, boxes = _choose_boxes(grid, count, rng)
    rounding = stored_precision(sky)
    digest = hashlib.sha256((model.folder / WEIGHTS).read_bytes())
    for box in boxes:
        digest.update(grid.block(box).tobytes())
    place = sky.wcs and sky.wcs.to_header_string()
    store = checkpoint_folder(checkpoints, [card, digest.hexdigest(), place, steps, stride, seed])

    def lesson(box: Box, number: int, hidden: Box | None = check) -> np.ndarray:
        """Return ``(y, x, n)``: the student's inputs, the teacher's answer, and its weight."""
        field = _field(sky, grid, box, number, hidden)
        values = field.grid.data
        codes = detector.codes(field, *np.indices(values.shape))
        parts = [features(values, rounding), *([] if codes is None else [codes])]
        parts += [detector(values, rounding, field), np.isfinite(values)]
        return np.dstack(parts).astype(np.float32)

    journal = Journal(store).open() if store else nullcontext()
    with journal, detector.shared_by(min(worker_count(), len(boxes))):
        jobs = [(box, k) for k, box in enumerate(boxes)]
        lessons = list(run_pieces(lambda job: lesson(*job), jobs, label="labelling"))
    student = seeded_network(card, seed)
    if model.features is not None:
        student.load_state_dict(model.networks[0].state_dict())
    schedule = Schedule(steps, warm_up=min(100, steps // 10 + 1), falling_share=0.8)
    batches = partial(_batch_at, lessons, seed)
    train(
        student,
        batches,
        muon_and_adam(student),
        schedule,
        device=device,
        checkpoint=store and store / "student.safetensors",
        checkpoint_every=max(steps // 20, 1),
        label="distilling",
    )
    if isinstance(detector, PatchDetector):
        detector.stride = 1
    inputs, answer, valid = as_batch(_padded(lesson(check, 0, None))[None])
    with torch.inference_mode():
        scores = agreement((student(inputs) >= 0)[valid > 0], (answer >= 0.5)[valid > 0])
    card["training"] = {"teacher": model.teacher or model.architecture, "steps": steps}
    card["training"] |= {"seed": seed, "stride": stride, "agreement": scores}
    return write_trained(folder, [student], card)


def agreement(mask: ArrayLike, reference: ArrayLike) -> dict[str, float]:
    """Return the Dice score of two masks for ``filament`` and for ``background``.

    A class that neither mask has scores 1.
    """
    a, b = np.asarray(mask) > 0, np.asarray(reference) > 0
    differing = int(np.count_nonzero(a != b))
    shared = {"filament": np.count_nonzero(a & b), "background": np.count_nonzero(~(a | b))}
    return {k: 1 - differing / max(2 * int(n) + differing, 1) for k, n in shared.items()}


def _student_card(teacher: TrainedModel) -> dict[str, Any]:
    card = teacher.card | {"areas": teacher.areas and teacher.areas.merged().to_card()}
    card = {key: value for key, value in card.items() if key not in ("format_version", "part")}
    if teacher.features is None:
        inputs = MinMaxFeatures.channels + 2 * (teacher.position is not None)
        card |= {"architecture": DENSE, "network": {"inputs": inputs, **STUDENT}}
        card |= {"preprocessing": "min-max", "outputs": PLAIN_OUTPUTS}
    return card


def _choose_boxes(grid: SkyMap, count: int, rng: np.random.Generator) -> tuple[Box, list[Box]]:
    """Return the box to check on, and ``count`` boxes to learn from, where the map has values."""
    shape = np.array(grid.unique_shape)
    if shape.min() < CROP:
        raise InputError(
            f"Distillation needs a map of at least {CROP} x {CROP} model pixels, and this one has "
            f"{shape[1]} x {shape[0]}."
        )
    cells = [tile.core for tile in tiles(grid.unique_shape, 128)]
    filled = np.array([np.isfinite(grid.block(cell)).sum() for cell in cells])

    def around(cell: Box, sides: np.ndarray, jitter: int) -> Box:
        centre = np.array([(part.start + part.stop) // 2 for part in cell])
        corner = centre + rng.integers(-jitter, jitter + 1, 2) - sides // 2
        corner = corner.clip(0, shape - sides)
        return tuple(slice(int(at), int(at + n)) for at, n in zip(corner, sides, strict=True))

    fullest = rng.choice(np.flatnonzero(filled >= 0.95 * filled.max()))
    # The check takes at most a tenth of the map.
    check = around(
        cells[fullest], np.minimum(min(CHECK, math.isqrt(filled.sum() // 10) + 1), shape), 0
    )
    chosen = rng.choice(len(cells), count, p=filled / filled.sum())
    return check, [around(cells[k], np.minimum(FIELD, shape), 64) for k in chosen]


def _batch_at(lessons: list[np.ndarray], seed: int, step: int) -> Batch:
    rng = np.random.default_rng([seed, step])
    crops = []
    for k in rng.integers(len(lessons), size=BATCH):
        y, x = rng.integers(np.array(lessons[k].shape[:2]) - CROP + 1)
        crops.append(lessons[k][y : y + CROP, x : x + CROP])
    return as_batch(np.stack(crops))


def _padded(lesson: np.ndarray) -> np.ndarray:
    return np.pad(lesson, [(0, -side % 32) for side in lesson.shape[:2]] + [(0, 0)])
