"""A program and its report as a picture. Nothing here knows Streamlit or imports torch.

cards -> outline (groups) -> scene (what is open) -> layout depend on the program alone and are kept;
flows -> captions -> svg depend on the flags, and are all that a toggle repeats.
"""

from framework.view.export import notebook_html, render

__all__ = ["notebook_html", "render"]
