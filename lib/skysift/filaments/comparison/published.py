"""Figures published by Berthelot et al. (2024, A&A 692, A41). None of them is measured here.

They are for full-size networks on the whole Hi-GAL plane, averaged over five folds.
"""

SOURCE = "Berthelot et al. 2024"

#: Table 1: DSC, mAP, ROC AUC and MSSIM.
SCORES = {
    "UNet": (0.9680, 0.9949, 0.9960, 0.1313),
    "UNet++": (0.9690, 0.9953, 0.9960, 0.1356),
    "Swin-UNet": (0.9637, 0.9939, 0.9950, 0.1409),
    "PE-UNet-Input": (0.9649, 0.9950, 0.9960, 0.1418),
    "PE-UNet-Decision": (0.9685, 0.9952, 0.9962, 0.1315),
    "PE-UNet-Latent": (0.9746, 0.9970, 0.9976, 0.1380),
    # Table 3 gives no MSSIM.
    "UNet, no augmentation": (0.9270, 0.9551, 0.9782, float("nan")),
    "PE-UNet-Latent, no augmentation": (0.9338, 0.9627, 0.9819, float("nan")),
}

#: Table 2: p-values of paired t-tests on the DSC.
P_VALUES = {
    frozenset(("UNet", "UNet++")): 0.2881,
    frozenset(("UNet", "Swin-UNet")): 0.0792,
    frozenset(("UNet", "PE-UNet-Decision")): 0.7464,
    frozenset(("UNet", "PE-UNet-Input")): 0.9803,
    frozenset(("UNet", "PE-UNet-Latent")): 0.0175,
    frozenset(("UNet++", "Swin-UNet")): 0.0060,
    frozenset(("UNet++", "PE-UNet-Decision")): 0.8168,
    frozenset(("UNet++", "PE-UNet-Input")): 0.7948,
    frozenset(("UNet++", "PE-UNet-Latent")): 0.0061,
    frozenset(("Swin-UNet", "PE-UNet-Decision")): 0.0585,
    frozenset(("Swin-UNet", "PE-UNet-Input")): 0.3305,
    frozenset(("Swin-UNet", "PE-UNet-Latent")): 0.0031,
    frozenset(("PE-UNet-Decision", "PE-UNet-Input")): 0.8430,
    frozenset(("PE-UNet-Decision", "PE-UNet-Latent")): 0.0006,
    frozenset(("PE-UNet-Input", "PE-UNet-Latent")): 0.1676,
}

#: Table D.1: the shares of removed true filaments and of added false ones that raise the MSSIM.
MSSIM_TEST = {
    ("high", "gaussian 1.5"): (0.00, 0.24),
    ("low", "gaussian 1.5"): (0.00, 0.42),
    ("high", "block 7"): (0.00, 0.30),
    ("low", "block 7"): (0.00, 0.42),
    ("high", "block 33"): (0.03, 0.08),
    ("low", "block 33"): (0.02, 0.29),
}
