"""Small image and video files whose content is known, and a model that reads it."""

import av
import numpy as np
import torch
from PIL import Image
from torch import nn

# Sorted, these are red, green and blue. Pages and exports must keep them as text.
COLOUR_CLASSES = ("<b>red & é", "=green", "蓝")


def write_video(path, frames, codec="mpeg4", rotation=0, pixel_aspect=None):
    """`frames` is (time, height, width, 3). The encoder stores some of them out of order."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options={"bf": "2", "qmin": "1", "qmax": "2"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.thread_count = 1
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return path


def solid(colour, frames=12):
    return np.broadcast_to(np.array(colour, np.uint8), (frames, 32, 48, 3))


def colour_videos(folder):
    """Two videos a class, of one and of three clips. The longer one's lead over the other channels is slight."""
    for channel, name in enumerate(COLOUR_CLASSES):
        for frames, lead in ((12, 120), (40, 12)):
            write_video(folder / name / f"{frames}.avi", solid(100 + lead * np.eye(3, dtype=int)[channel], frames))
    return folder


def write_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


class ColourReader(nn.Module):
    """Answers the class whose colour is nearest to the sample's mean colour."""

    def __init__(self, colours):
        super().__init__()
        colours = torch.tensor(np.asarray(colours) / 255, dtype=torch.float32)
        self.head = nn.Linear(3, len(colours))
        self.head.load_state_dict({"weight": 40 * colours, "bias": -20 * colours.square().sum(dim=1)})
        self.eval()

    def forward(self, pixels):
        return self.head(pixels.flatten(2).mean(dim=2))
