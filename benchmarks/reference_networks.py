"""The networks as their papers write them: every edge built, convolution then batch norm.

They are the benchmarks' baselines and the tests' oracles. Their parameter names are those of the
widely used checkpoints. Dropout is left out, so that training mode can be compared exactly.
`extra` counts the columns after x, y and z.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, relu


def compute_squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return a.square().sum(2).unsqueeze(2) - 2 * a @ b.mT + b.square().sum(2).unsqueeze(1)


def gather_rows(values: Tensor, index: Tensor) -> Tensor:
    return values[torch.arange(len(values)).view(-1, *[1] * (index.dim() - 1)), index]


def sample_farthest(points: Tensor, count: int) -> Tensor:
    indices = torch.zeros(len(points), count, dtype=torch.long, device=points.device)
    distances = torch.full_like(points[..., 0], torch.inf)
    for i in range(1, count):
        distances = distances.minimum(
            (points - gather_rows(points, indices[:, i - 1 : i])).square().sum(2)
        )
        indices[:, i] = distances.argmax(1)
    return indices


class NumberedLayers(nn.Module):
    """Layers named `conv1`, `bn1`, `fc1` and so on."""

    def add_layers(
        self, kind: str, widths: list[int], first_norm: int = 1, last_norm: bool = True
    ) -> None:
        for i, (inputs, outputs) in enumerate(pairwise(widths)):
            layer = nn.Conv1d(inputs, outputs, 1) if kind == "conv" else nn.Linear(inputs, outputs)
            self.add_module(f"{kind}{i + 1}", layer)
            if last_norm or i < len(widths) - 2:
                self.add_module(f"bn{first_norm + i}", nn.BatchNorm1d(outputs))

    def run_layers(self, x: Tensor, *names: str) -> Tensor:
        for name in names:
            x = self.get_submodule(name)(x)
        return x

    def run_head(self, x: Tensor, kind: str, first_norm: int, slope: float = 0.0) -> Tensor:
        for i in (1, 2):
            x = leaky_relu(self.run_layers(x, f"{kind}{i}", f"bn{first_norm + i - 1}"), slope)
        return self.run_layers(x, f"{kind}3")


class TNet(NumberedLayers):
    def __init__(self, channels: int, extra: int = 0) -> None:
        super().__init__()
        self.aligned = channels
        self.add_layers("conv", [channels + extra, 64, 128, 1024])
        self.add_layers("fc", [1024, 512, 256, channels**2], first_norm=4, last_norm=False)

    def forward(self, x: Tensor) -> Tensor:
        hidden, channels = x, self.aligned
        for i in (1, 2, 3):
            hidden = relu(self.run_layers(hidden, f"conv{i}", f"bn{i}"))
        residual = self.run_head(hidden.max(2).values, "fc", 4).view(-1, channels, channels)
        aligned = x[:, :channels].mT @ (residual + torch.eye(channels, device=x.device))
        return torch.cat([aligned.mT, x[:, channels:]], 1) if x.shape[1] > channels else aligned.mT


class PointNet(NumberedLayers):
    def __init__(self, num_classes: int = 40, extra: int = 0) -> None:
        super().__init__()
        self.feat = NumberedLayers()
        self.feat.add_layers("conv", [3 + extra, 64, 128, 1024])
        self.feat.stn, self.feat.fstn = TNet(3, extra), TNet(64)
        self.add_layers("fc", [1024, 512, 256, num_classes], last_norm=False)

    def forward(self, points: Tensor) -> Tensor:
        x = relu(self.feat.run_layers(points.mT, "stn", "conv1", "bn1"))
        x = relu(self.feat.run_layers(x, "fstn", "conv2", "bn2"))
        return self.run_head(self.feat.run_layers(x, "conv3", "bn3").max(2).values, "fc", 1)


class DGCNN(NumberedLayers):
    def __init__(self, num_classes: int = 40, extra: int = 0) -> None:
        super().__init__()
        for i, (inputs, outputs) in enumerate(pairwise([3 + extra, 64, 64, 128, 256]), 1):
            layers = nn.Conv2d(2 * inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
            self.add_module(f"conv{i}", nn.Sequential(*layers, nn.LeakyReLU(0.2)))
        self.conv5 = nn.Sequential(
            nn.Conv1d(512, 1024, 1, bias=False), nn.BatchNorm1d(1024), nn.LeakyReLU(0.2)
        )
        self.add_layers("linear", [2048, 512, 256, num_classes], first_norm=6, last_norm=False)
        self.linear1 = nn.Linear(2048, 512, bias=False)

    def forward(self, points: Tensor) -> Tensor:
        x = points
        stages: list[Tensor] = []
        for i in (1, 2, 3, 4):
            space = x if stages else x[..., :3]
            others = gather_rows(
                x, compute_squared_distances(space, space).topk(20, largest=False).indices
            )
            centres = x.unsqueeze(2).expand_as(others)
            edges = torch.cat([others - centres, centres], 3).permute(0, 3, 1, 2)
            stages.append(self.run_layers(edges, f"conv{i}").max(3).values)
            x = stages[-1].mT
        x = self.conv5(torch.cat(stages, 1))
        return self.run_head(torch.cat([x.max(2).values, x.mean(2)], 1), "linear", 6, 0.2)


class SharedMLP(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.mlp_convs = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in pairwise(widths))
        self.mlp_bns = nn.ModuleList(nn.BatchNorm2d(width) for width in widths[1:])

    def run_mlp(self, x: Tensor) -> Tensor:
        x = x.permute(0, 3, 1, 2)
        for convolution, norm in zip(self.mlp_convs, self.mlp_bns, strict=True):
            x = relu(norm(convolution(x)))
        return x.permute(0, 2, 3, 1)


class PointConvStage(SharedMLP):
    def __init__(self, widths: list[int], bandwidth: float, groups: tuple[int, int] | None) -> None:
        super().__init__(*widths)
        self.weightnet, self.densitynet = SharedMLP(3, 8, 8, 16), SharedMLP(1, 16, 8, 1)
        self.linear = nn.Linear(16 * widths[-1], widths[-1])
        self.bn_linear = nn.BatchNorm1d(widths[-1])
        self.bandwidth, self.groups = bandwidth, groups

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        kernel = (-compute_squared_distances(points, points) / (2 * self.bandwidth**2)).exp()
        centres = points.mean(1, keepdim=True)
        if self.groups:
            centres = gather_rows(points, sample_farthest(points.detach(), self.groups[0]))
        count = self.groups[1] if self.groups else points.shape[1]
        index = compute_squared_distances(centres, points).topk(count, largest=False).indices
        offsets = gather_rows(points, index) - centres.unsqueeze(2)
        inverse_density = gather_rows(1 / kernel.mean(2, keepdim=True), index)
        scale = self.densitynet.run_mlp(
            inverse_density / inverse_density.max(2, keepdim=True).values
        )
        values = self.run_mlp(torch.cat([offsets, gather_rows(features, index)], 3)) * scale
        x = self.linear((values.mT @ self.weightnet.run_mlp(offsets)).flatten(2))
        return centres, relu(self.bn_linear(x.mT)).mT


class PointConv(NumberedLayers):
    def __init__(self, num_classes: int = 40, extra: int = 0) -> None:
        super().__init__()
        self.sa1 = PointConvStage([3 + extra, 64, 64, 128], 0.1, (512, 32))
        self.sa2 = PointConvStage([131, 128, 128, 256], 0.2, (128, 64))
        self.sa3 = PointConvStage([259, 256, 512, 1024], 0.4, None)
        self.add_layers("fc", [1024, 512, 256, num_classes], last_norm=False)

    def forward(self, points: Tensor) -> Tensor:
        points, features = points[..., :3], points[..., 3:]
        for stage in (self.sa1, self.sa2, self.sa3):
            points, features = stage(points, features)
        return self.run_head(features.squeeze(1), "fc", 1)


REFERENCE_NETWORKS = {"pointnet": PointNet, "dgcnn": DGCNN, "pointconv": PointConv}
