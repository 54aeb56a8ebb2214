# A trial's pipeline. The trial adds a name, and `defaults` that tell each step where the ledger is.
files: [work.sh]
params: {key: none}
parallelism: 3
steps:
  prepare:
    run: mkdir -p data && (cd data && seq 300 | xargs touch) && exec sh work.sh
    cache: {paths: [data/], key: "{{ params.key }}"}
  train:
    needs: [prepare]
    for_each: [0, 1, 2]
    run: LIMITED=1 exec sh work.sh
    queue: limited
  flaky:
    run: exec sh work.sh flaky
    retries: 1
    backoff: 0.2
  report:
    needs: [train, flaky]
    run: echo "files=$(ls data | wc -l)" >>"$JOBCUBE_OUTPUTS" && exec sh work.sh
finally:
  notify:
    run: exec sh work.sh
