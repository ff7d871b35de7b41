# Each stage depends on a fingerprint of the code and libraries it imports. check-params writes them.
# Only seeds and model names are interpolated into a `cmd`: other values could inject shell commands.
stages:
  check-params:
    cmd: python -m stages.check_params
    deps: [params.yaml, requirements.txt, stages, models, ncf]
    outs:
      - data/fingerprints
      - metrics/versions.json: {cache: false}
      # A stage can depend on these directories whether or not `run` selects their models.
      - data/models/decay_net/seeds.json
      - data/models/sasrec/seeds.json
      - data/models/buy_again/seeds.json
      - data/models/transitions/seeds.json
      - data/models/content/seeds.json
      - data/models/trending/seeds.json

  download:
    cmd: python -m stages.download
    deps: [data/fingerprints/download, "${source.path}"]
    params: [source.path]
    outs: [data/ncf-downloads]

  reindex:
    cmd: python -m stages.reindex
    deps: [data/fingerprints/reindex, data/ncf-downloads, "${source.path}", "${source.items}"]
    params: [source]
    outs: [data/reindexed]

  binarize:
    cmd: python -m stages.binarize
    deps: [data/fingerprints/binarize, data/reindexed]
    params: [binarize]
    outs: [data/binarized]

  split:
    cmd: python -m stages.split
    deps: [data/fingerprints/split, data/reindexed, data/binarized]
    params: [split]
    outs: [data/split]

  negatives:
    cmd: python -m stages.negatives
    deps: [data/fingerprints/negatives, data/reindexed, data/binarized, data/split]
    params: [negatives]
    outs: [data/negatives]

  evaluate-set:
    cmd: python -m stages.evaluate_set
    deps: [data/fingerprints/evaluate_set, data/reindexed/facts.json, data/binarized/facts.json,
           data/split, data/negatives]
    params: [evaluate_set, negatives.count]
    outs: [data/evaluation, metrics/dataset.json: {cache: false}]

  train-gmf:
    foreach: ${run.gmf}
    do:
      cmd: python -m stages.train gmf ${item}
      deps: [data/fingerprints/train-gmf, data/binarized, data/split, data/evaluation]
      params: [gmf]
      outs: ["data/models/gmf/${item}"]

  train-mlp:
    foreach: ${run.mlp}
    do:
      cmd: python -m stages.train mlp ${item}
      deps: [data/fingerprints/train-mlp, data/binarized, data/split, data/evaluation]
      params: [mlp]
      outs: ["data/models/mlp/${item}"]

  train-neumf:
    foreach: ${run.neumf}
    do:
      cmd: python -m stages.train neumf ${item}
      deps: [data/fingerprints/train-neumf, data/binarized, data/split, data/evaluation]
      params: [neumf]
      outs: ["data/models/neumf/${item}"]

  train-neumf-pretrained:
    foreach: ${run.neumf_pretrained}
    do:
      cmd: python -m stages.train neumf_pretrained ${item}
      deps: [data/fingerprints/train-neumf_pretrained, data/binarized, data/split, data/evaluation,
             "data/models/gmf/${item}", "data/models/mlp/${item}"]
      params: [neumf, neumf_pretrained]
      outs: ["data/models/neumf_pretrained/${item}"]

  train-decay-net:
    foreach: ${run.decay_net}
    do:
      cmd: python -m stages.train decay_net ${item}
      deps: [data/fingerprints/train-decay_net, data/binarized, data/split, data/evaluation]
      params: [decay_net]
      outs: ["data/models/decay_net/${item}"]

  train-sasrec:
    foreach: ${run.sasrec}
    do:
      cmd: python -m stages.train sasrec ${item}
      deps: [data/fingerprints/train-sasrec, data/binarized, data/split, data/evaluation]
      params: [sasrec]
      outs: ["data/models/sasrec/${item}"]

  baseline:
    foreach: ${run.baselines}
    do:
      cmd: python -m stages.train ${item} 0
      deps: ["data/fingerprints/train-${item}", data/binarized, data/split, data/evaluation]
      params: ["${item}"]
      outs: ["data/models/${item}/0"]

  blend:
    foreach: ${run.blend}
    do:
      cmd: python -m stages.train blend ${item}
      deps: [data/fingerprints/train-blend, data/binarized, data/split, data/evaluation,
             data/models/decay_net, data/models/sasrec, data/models/buy_again,
             data/models/transitions, data/models/content, data/models/trending]
      params: [blend]
      outs: ["data/models/blend/${item}"]

  outside:
    foreach: ${outside}
    do:
      cmd: python -m stages.outside ${key}
      deps: [data/fingerprints/outside, data/reindexed, data/binarized, data/split, data/evaluation,
             "${item}"]
      params: [run.outside]
      outs:
        - data/models/${key}/0
        - metrics/outside/${key}.json: {cache: false, persist: true}  # the lists' split

  evaluate:
    cmd: python -m stages.evaluate
    deps: [data/fingerprints/evaluate, data/reindexed, data/split, data/models,
           data/ncf-downloads, "${source.path}", "${source.items}"]
    params: [run, evaluate, source]
    outs: [metrics/details.json: {cache: false}, metrics/segments.json: {cache: false},
           metrics/curves.csv: {cache: false}]
    metrics:
      - metrics/validation.json: {cache: false}
      - metrics/test.json: {cache: false}
      - metrics/users.json: {cache: false}

  report:
    cmd: python -m stages.report
    deps: [data/fingerprints/report, data/reindexed, data/split, data/models,
           data/ncf-downloads, "${source.path}", "${source.items}",
           metrics/dataset.json, metrics/details.json, metrics/segments.json]
    params: [run, evaluate, source]
    outs: [data/report.html]

  export:
    foreach: ${export.models}
    do:
      cmd: python -m stages.export ${item}
      deps: ["data/fingerprints/export-${item}", data/reindexed, data/binarized, data/split,
             "data/models/${item}/${export.seed}", data/models/trending,
             data/ncf-downloads, "${source.path}", "${source.items}"]
      params: [source]
      outs: ["data/export/${item}"]

plots:
  - Validation figure: {template: stages/curves.vl.json, x: epoch, y: {metrics/curves.csv: validation}}
  - Training loss: {template: stages/curves.vl.json, x: epoch, y: {metrics/curves.csv: loss}}
