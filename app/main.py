"""The stopgrad app: `streamlit run app/main.py [-- FILE]`. It decides nothing about gradients."""

import streamlit as st
from panels import link, page, progress, session, toolbar

st.set_page_config(page_title="stopgrad", page_icon=page.ICON, layout="wide")
bench = session.current()
bench.catch_up()
page.style()
toolbar.show(bench)
waiting = page.show(bench)
link.write(bench)
progress.follow(bench, waiting)
