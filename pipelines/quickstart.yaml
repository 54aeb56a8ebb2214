# Splits the handwritten digits that scikit-learn ships, trains four models side by side, and keeps the best.
# Its two templates are in job-template/, beside this file.
name: quickstart
params:
  dataset: digits
  min_accuracy: {type: number, default: 0.9, maximum: 1}
files: [pick_best.py]
defaults:
  install: true  # On a cluster, adds scikit-learn to the public Python image, so there is nothing to build.
steps:
  prepare:
    template: split-dataset
    args: {dataset: "{{ params.dataset }}"}
    cache: true
  train:
    template: train-classifier
    for_each: [logistic-regression, nearest-neighbours, random-forest, support-vectors]
    args: {data: "{{ steps.prepare.dir }}/data.npz", model: "{{ item }}"}
  best:
    when: "{{ steps.train.outputs.accuracy | max >= params.min_accuracy }}"
    image: python:3.12-slim
    run: python pick_best.py {{ steps.train.results }}
    outputs: {model: string, accuracy: number}
