name: char-model
solver:
  spec:
    trainer: command
    code_datafile_id: code
    requirements: [torch, numpy]
    command: [python, train.py]
    launcher: none
    params_as_flags: true
    flag_style: argparse
    paths: {data: data, checkpoint: out, model: [out/ckpt.pt], output: [sample.txt]}
    writable_data: true
    resume_args: [--resume, "{{checkpoint.latest}}"]
    metrics: {loss: 'iter (?P<step>\d+): loss ([-+.e0-9]+)'}
dataset:
  format: files
  splits:
    train: {datafile_ids: [data/input.txt]}
params: {max_iters: 600, hidden: [128, 64], sample: true}
