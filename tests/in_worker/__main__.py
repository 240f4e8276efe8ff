"""Test code that needs a framework. It stays out of pytest's process, as it stays out of a notebook's."""

import gc
import importlib
import json
import multiprocessing
import os
import sys

gc.disable()  # each process is short-lived, and collecting would take half its time
importlib.import_module(
    "torch._dynamo" if os.environ["KERAS_BACKEND"] == "torch" else "tensorflow"
)  # once, before the forks
module = importlib.import_module(f"in_worker.{sys.argv[1]}")
results = {}
for key, (function, arguments) in json.load(sys.stdin).items():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results[key] = pool.apply(getattr(module, function), kwds=arguments)
        pool.close()
        pool.join()  # a distributed runtime catches the SIGTERM that would otherwise end it
print(json.dumps(results))
