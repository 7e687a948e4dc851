"""A program and its report as a picture. Nothing here knows Streamlit or imports torch.

cards -> outline (groups) -> scene (what is open) -> layout depend on the program alone and are kept;
flows, gauges -> captions -> svg, legend depend on the report, and are all that a toggle repeats.
"""

from framework.view.export import notebook_html, render

__all__ = ["notebook_html", "render"]
