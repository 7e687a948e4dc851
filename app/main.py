"""The stopgrad app: `streamlit run app/main.py [-- FILE]`. It decides nothing about gradients."""

import streamlit as st
from panels import address, browser, page, progress, served, session, toolbar

st.set_page_config(page_title="stopgrad", page_icon=page.ICON, layout="wide")
page.style()
hidden = st.container(key="browser")
browser.keep_habits(hidden)
with session.desk().lock:
    if session.awaits_browser():
        browser.connect(hidden)
        st.caption("Bringing your programs back…")
        st.stop()
    address.arrive()
    bench = session.current()
    served.catch_up(bench)
    bench.catch_up()
    toolbar.show(bench)
    waiting = page.show(bench)
    address.write(bench)
    browser.connect(hidden)
with hidden:
    served.follow(bench)
progress.follow(bench, waiting)
