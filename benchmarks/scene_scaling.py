"""`python -m benchmarks.scene_scaling N`: time, memory and accuracy on a room of N points."""

import argparse
import resource
import time

import numpy as np

from benchmarks import scene_models
from explainers import Classifier, Region, explain


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scene_scaling", description=__doc__)
    parser.add_argument("point_count", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    region = Region(centre=scene_models.REGION_CENTRE.tolist(), radius=0.4)
    for seed in range(options.seeds):
        room = scene_models.generate_room(options.point_count, seed)
        model = Classifier(scene_models.CueSegmenter(room), layout="list", output="logits")
        start = time.process_time()
        result = explain(model, room, target=region, seed=seed, progress=False)
        seconds, saliency = time.process_time() - start, result.saliency[0].numpy()
        distances = np.linalg.norm(room - scene_models.CUE_CENTRE, axis=1)
        print(
            f"{len(room):,} points, {len(result.shapes[0].points):,} in the context: {seconds:.1f} "
            f"CPU s, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MiB. "
            f"Mean on the cue {saliency[distances < scene_models.CUE_RADIUS].mean():.2f}, "
            f"maximum beyond 30 cm {saliency[distances > 0.3].max():.2f}"
        )


if __name__ == "__main__":
    main()
