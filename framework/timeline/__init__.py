"""A watched run over its steps: the data, and its picture. Nothing here knows Streamlit or imports torch."""
