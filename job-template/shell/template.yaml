description: Run a shell command
examples:
  - command: echo "greeting=hello" >> "$JOBCUBE_OUTPUTS"
