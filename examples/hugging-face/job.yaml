name: ticket-router
tags: [nightly]
visibility: team
solver:
  spec:
    trainer: command
    command: [python, train.py]
    code_datafile_id: code
    params_as_flags: true
    # For a private or gated model:
    # secrets: [HF_TOKEN]
params:
  model: sentence-transformers/all-MiniLM-L6-v2
  epochs: 6
  learning-rate: 1e-4
dataset:
  format: files
  splits:
    # For data that stays in your bucket: {url: "s3://BUCKET/tickets/train/"}
    train: {datafile_ids: [data/train.csv]}
    validation: {datafile_ids: [data/validation.csv]}
