"""A PointNet without T-Nets, written as its owner would: `(B, 3, N)` in, logits out."""

import torch
from torch import nn


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv1d(3, 64, 1), nn.BatchNorm1d(64)
        self.conv2, self.bn2 = nn.Conv1d(64, 64, 1), nn.BatchNorm1d(64)
        self.conv3, self.bn3 = nn.Conv1d(64, 64, 1), nn.BatchNorm1d(64)
        self.conv4, self.bn4 = nn.Conv1d(64, 128, 1), nn.BatchNorm1d(128)
        self.conv5, self.bn5 = nn.Conv1d(128, 1024, 1), nn.BatchNorm1d(1024)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        for i in range(1, 6):
            x = self.relu(getattr(self, f"bn{i}")(getattr(self, f"conv{i}")(x)))
        return x


class VanillaPointNet(nn.Module):
    def __init__(self, num_classes=40):
        super().__init__()
        self.feature_model = Features()
        self.linear1, self.bn1 = nn.Linear(1024, 512), nn.BatchNorm1d(512)
        self.linear2, self.bn2 = nn.Linear(512, 256), nn.BatchNorm1d(256)
        self.linear3 = nn.Linear(256, num_classes)

    def forward(self, x):
        x = self.feature_model(x).max(2).values
        x = self.bn1(self.linear1(x)).relu()
        return self.linear3(self.bn2(self.linear2(x)).relu())


def load(path):
    model = VanillaPointNet()
    model.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    return model
