# Fetches data, cleans it in a notebook, trains on two nodes and serves the model. Locally it needs
# `pip install '.[notebook,transfer]' torch`. Stop the service with `jobcube service delete points`.
name: train-and-serve
params:
  source: serving/points.csv  # Or a URL, or storage://PATH in the configured bucket.
files: [serving]
steps:
  fetch:
    template: transfer
    args: {source: "{{ params.source }}", destination: raw.csv}
    install: true
  clean:
    template: notebook
    needs: [fetch]
    args: {notebook: serving/clean.ipynb, parameters: {source: raw.csv, target: clean.csv}}
    install: true
    outputs: {rows: integer}
  train:
    template: pytorch_distributed_train_k8s
    needs: [clean]
    args: {command: python serving/train.py clean.csv, num_worker: 2}
    resources: {cpu: 0.5, memory: 1G}
    outputs: {accuracy: number}
  serve:
    template: deploy-service
    when: "{{ steps.train.outputs.accuracy > 0.9 }}"
    args: {name: points, command: python serving/serve.py, health_path: "/predict?x=0,0"}
  ask:
    run: |
      python -c 'import sys, urllib.request
      print("prediction=" + urllib.request.urlopen(sys.argv[1]).read().decode())' \
        "{{ steps.serve.outputs.url }}/predict?x=1.5,1" >> "$JOBCUBE_OUTPUTS"
    retries: 2  # A new Service takes a moment to reach every node.
    outputs: {prediction: object}
