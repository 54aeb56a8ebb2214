"""Copies the most accurate model to best.pickle. Its argument is `steps.train.results`."""

import json
import shutil
import sys

import jobcube_launcher

results = sorted(json.loads(sys.argv[1]), key=lambda result: -result["outputs"]["accuracy"])
for result in results:
    print(f"{result['outputs']['accuracy']:.1%}  {result['item']}")

best = results[0]
shutil.copy(f"{best['dir']}/model.pickle", "best.pickle")
jobcube_launcher.task().output(model=best["item"], accuracy=best["outputs"]["accuracy"])
