"""What runs inside the user's process while a run is watched.

It needs only torch and numpy, on Python 3.10 or later. It imports nothing else of stopgrad's, and itself only by
relative imports, because `launch.py` loads it under another name: the user may have a module called `framework`.

`records` is what it reports. `sites`, `tape`, `origins` and `attention` know no framework; `pytorch` is the rest.
"""
