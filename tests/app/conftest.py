import sys

from framework.resources import app_folder

# As `streamlit run` does for the script's folder.
sys.path.insert(0, str(app_folder()))
