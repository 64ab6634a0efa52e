"""What the tables call each method."""

UNET, LATENT, HESSIAN, THRESHOLD = "UNet", "PE-UNet-Latent", "Hessian", "Threshold"
#: Ends the name of a network trained without flips and rotations.
UNAUGMENTED = ", no augmentation"
#: End the names of a position model that is given false positions.
SCRAMBLED, MIRRORED = ", scrambled positions", ", mirrored positions"


def title(architecture: str, augment: bool = True) -> str:
    """Return an architecture's name as the paper spells it."""
    spelt = architecture.title().replace("Unet", "UNet").replace("Pe-", "PE-")
    return spelt + ("" if augment else UNAUGMENTED)
