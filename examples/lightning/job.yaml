name: spirals
solver:
  spec:
    trainer: command
    code_datafile_id: code
    command: [python, train.py]
    params_as_flags: true
    resume_args: [--ckpt_path, "{{checkpoint.latest}}"]
    launcher: none
    paths: {checkpoint: lightning_logs, model: [spirals.pt]}
    metrics:
      loss: 'epoch \d+ loss (\S+)'
params:
  epochs: 50
  devices: 2
max_retries: 2
