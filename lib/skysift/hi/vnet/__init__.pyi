from .network import VNet as VNet
from .network import dice_loss as dice_loss
