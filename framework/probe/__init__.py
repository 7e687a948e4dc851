"""What runs inside the user's process while a run is watched.

It needs only numpy and the user's framework, on Python 3.10 or later. It imports nothing else of stopgrad's, and
itself only by relative imports, because `launch.py` loads it under another name: the user may have a module called
`framework`.

`records` is what it reports. Only `pytorch` and `paddlepaddle` know a framework, and `contest` chooses between them.
"""
