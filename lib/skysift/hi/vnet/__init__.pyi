from .learning import train_vnet as train_vnet
from .models import TrainedVNet as TrainedVNet
from .models import read_vnet as read_vnet
from .network import VNet as VNet
from .network import dice_loss as dice_loss
from .real_sources import add_real_sources as add_real_sources
