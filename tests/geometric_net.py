"""A classifier written for torch-geometric."""

from torch import nn
from torch_geometric.nn import MLP, global_max_pool


class GeometricNet(nn.Module):
    def __init__(self, num_classes=10):
        super().__init__()
        self.local = MLP([3, 32, 64])
        self.head = nn.Linear(64, num_classes)

    def forward(self, data):
        return self.head(global_max_pool(self.local(data.pos), data.batch)).log_softmax(1)
