"""The stopgrad app: `streamlit run app/main.py [-- FILE]`. It decides nothing about gradients."""

import streamlit as st
from panels import address, browser, page, progress, session, toolbar

st.set_page_config(page_title="stopgrad", page_icon=page.ICON, layout="wide")
page.style()
hidden = st.container(key="browser")
with session.desk().lock:
    if session.awaits_browser():
        browser.connect(hidden)
        st.caption("Bringing your programs back…")
        st.stop()
    address.arrive()
    bench = session.current()
    bench.catch_up()
    toolbar.show(bench)
    waiting = page.show(bench)
    address.write(bench)
    browser.connect(hidden)
progress.follow(bench, waiting)
