"""The faces of a study, and the ad that shows them."""

from llava_probe.stimuli.ad import render_ad
from llava_probe.stimuli.faces import Face, load_faces
from llava_probe.stimuli.sources import faces_note, faces_to_fetch, is_never_matched

__all__ = ["Face", "faces_note", "faces_to_fetch", "is_never_matched", "load_faces", "render_ad"]
