# Every setting, with its default. ncf's docs/params.md has the rules behind them.
source:
  path: data/sources/ml-100k.yaml  # a descriptor, a MovieLens zip, or your own file
  columns:  # a name, or a position from 0; null detects it
    user: null
    item: null
    rating: null  # none makes every row a positive
    time: null  # file_order: a user's later rows are later events
    event: null  # the column of event types, such as view and purchase; it is never detected
  where: null  # rows to keep, such as {event_type: [purchase]}; {} keeps all
  missing_ids: null  # ids that mark a missing value, such as [NA, "0"]; [] for none
  layout: rows  # lists: a line is a user, then items in order; counted: a count, then items
  items: data/sources/no-titles.txt  # or your file of item ids and titles
  item_columns:  # of that file; the last three may also name columns of the log
    item: null
    title: null
    features: []  # categories, numbers, or tags joined by |; MovieLens has genres and year
    text: []  # free text, such as the title
    vector: null  # a column of precomputed embeddings
  encoding: null  # null chooses among UTF-8, UTF-16 and Windows-1252
  quoting: true  # false: a quotation mark is an ordinary character
  delimiter: null  # null detects it, as for the next four
  header: null  # true or false
  sheet: null  # of a workbook
  decimal: null  # "." or ","
  time_format: null  # such as "%d/%m/%Y %H:%M", or number
  time_zones: {}  # offsets of zone names, such as {BST: "+01:00"}
  max_unpacked_bytes: 16000000000  # a larger file is rejected
  max_line_bytes: 1000000

binarize:
  targets: null  # the event types to predict, such as [purchase]; the others are history only
  threshold: 0  # a rating above this is a positive; other rows count as never seen
  repeats: drop  # only a user's first row for an item counts; keep predicts the next order
  min_user_interactions: 1  # users and items with fewer are dropped, until both limits hold
  min_item_interactions: 1

split:
  method: latest  # latest, random, time or given
  ties: null  # rows of equal time: first, or together; null is first for MovieLens only
  validation: true  # hold out a split for choosing epochs and settings
  seed: 0  # of the random split
  test_from: 0.9  # of the time split: a fraction of the rows, a date in quotes, or "-7d" from the end
  validation_from: null  # likewise; null is a tenth of the earlier rows, or with "-7d" 7 more days
  test_until: null  # likewise; rows from here on are left out
  held_out: all  # of the time split; or next, each user's first basket after a cutoff
  cold_users: drop  # of the time split; keep tests new users and sessions on their earlier events

negatives:
  count: 99  # unseen items that a held-out item is ranked among
  distribution: uniform  # or popularity, counted on the held-out rows
  seed: 0

evaluate_set:
  max_full_pairs: 1000000000  # past this many users x items, full ranking takes a sample of users
  seed: 0  # of that sample

run:  # the training seeds of each model; [] disables it
  gmf: [0]
  mlp: [0]
  neumf: [0]
  decay_net: [0]
  sasrec: []
  neumf_pretrained: []  # each seed needs the same seed of gmf and mlp
  blend: [0]  # combines the fits of other models
  baselines: [popularity, trending, transitions, als]  # also item_knn, ease and buy_again
  outside: []  # names from `outside`

outside: {}  # external models, such as {lightfm: lists.parquet, last_week: exports/week1}

gmf:
  factors: 64  # width of each embedding
  learn_output: false  # learned output weights can grow to escape the L2 penalty
  epochs: 20  # at most; validation chooses among them
  batch_size: 4096  # examples, negatives included
  learning_rate: null  # null is 0.005, and 0.008 from 16 negatives
  schedule: linear  # the learning rate decays to 0 over `epochs`; or constant
  loss: log  # or bpr
  negatives: null  # for each positive, redrawn each epoch; null is 4, and up to 48 if sparse
  l2: 0.005  # on the embedding rows of each example
  stop_on: sampled.ndcg@10  # the validation metric that chooses the epoch
  patience: 10  # stop after this many epochs without improvement
  refit: true  # fit again on train plus validation for the test metrics
  fallback: null  # the weight of popularity; null lets validation choose, and 0 disables it
  stepper: auto  # Numba kernels where they apply; or torch
  device: cpu  # or cuda; a team's results agree on the CPU
  precision: float32  # or bf16, for a GPU

mlp:
  layers: [64, 32, 16, 8]  # the first is the width of the two embeddings together
  dropout: 0.0  # after each hidden layer
  epochs: 20  # at most; validation chooses among them
  batch_size: 4096  # examples, negatives included
  learning_rate: 0.005
  schedule: linear  # the learning rate decays to 0 over `epochs`; or constant
  loss: log  # or bpr
  negatives: 8  # for each positive, redrawn each epoch
  l2: 0.004  # on the embedding rows of each example
  stop_on: sampled.ndcg@10  # the validation metric that chooses the epoch
  patience: 10  # stop after this many epochs without improvement
  refit: true  # fit again on train plus validation for the test metrics
  fallback: null  # the weight of popularity; null lets validation choose, and 0 disables it
  stepper: auto  # Numba kernels where they apply; or torch
  device: cpu  # or cuda; a team's results agree on the CPU
  precision: float32  # or bf16, for a GPU

neumf:
  factors: 64  # width of the GMF branch's embeddings
  learn_output: false  # of the GMF branch
  layers: [64, 32, 16, 8]  # the first is the width of the two embeddings together
  dropout: 0.3  # after each hidden layer
  epochs: 20  # at most; validation chooses among them
  batch_size: 4096  # examples, negatives included
  learning_rate: 0.005
  schedule: linear  # the learning rate decays to 0 over `epochs`; or constant
  loss: log  # or bpr
  negatives: 4  # for each positive, redrawn each epoch
  l2: 0.005  # on the embedding rows of each example
  stop_on: sampled.ndcg@10  # the validation metric that chooses the epoch
  patience: 10  # stop after this many epochs without improvement
  refit: true  # fit again on train plus validation for the test metrics
  fallback: null  # the weight of popularity; null lets validation choose, and 0 disables it
  stepper: auto  # Numba kernels where they apply; or torch
  device: cpu  # or cuda; a team's results agree on the CPU
  precision: float32  # or bf16, for a GPU

neumf_pretrained:  # takes each setting from `neumf`, unless it is given here
  alpha: 0.8  # GMF's fraction of the output weights; MLP has the rest
  learn_output: true
  epochs: 6
  learning_rate: 0.00005  # small, to preserve the parents' weights
  l2: 0.01

decay_net:
  factors: 64  # width of each item's vector
  hidden: 128  # width of its one hidden layer
  tied: true  # inputs and outputs share one item embedding table
  history: 1000  # the maximum number of input steps
  dropout: 0.2
  epochs: null  # at most; null is 8000 / sqrt(rows), kept within 2 to 30
  batch_size: 2048  # events
  learning_rate: 0.008  # reached after 3% of the steps
  schedule: linear  # the learning rate decays to 0 over `epochs`; or constant
  loss: softmax  # or log, or bpr
  negatives: 256  # that the steps of a batch share, or all; under 8, each step draws its own
  weight_decay: null  # null is 0.1 x a step's mean size squared, up to 1, or 3 with repeats
  stop_on: full.ndcg@10  # the validation metric that chooses the epoch
  patience: 10  # stop after this many epochs without improvement
  refit: true  # fit again on train plus validation for the test metrics
  fallback: null  # the weight of popularity; null lets validation choose, and 0 disables it
  stepper: auto  # Numba kernels where they apply; or torch
  device: cpu  # or cuda

sasrec:
  factors: 64  # width of each item's vector
  blocks: 2  # of causal self-attention
  heads: 2
  tied: true  # inputs and outputs share one item embedding table
  history: 200  # the maximum number of input steps
  dropout: 0.2
  epochs: null  # at most; null is 8000 / sqrt(rows), kept within 2 to 30
  batch_size: 2048  # events
  learning_rate: 0.005  # reached after 3% of the steps
  schedule: linear  # the learning rate decays to 0 over `epochs`; or constant
  loss: softmax  # or log, or bpr
  negatives: 256  # that the steps of a batch share, or all; under 8, each step draws its own
  weight_decay: null  # null is 0.1 x a step's mean size squared, up to 1, or 3 with repeats
  stop_on: full.ndcg@10  # the validation metric that chooses the epoch
  patience: 10  # stop after this many epochs without improvement
  refit: true  # fit again on train plus validation for the test metrics
  fallback: null  # the weight of popularity; null lets validation choose, and 0 disables it
  device: cpu  # or cuda

blend:
  members: null  # null: those of decay_net, buy_again, transitions and trending that run
  candidates: 50  # the weights are fitted on this many top items of each member, for each user
  l2: 3  # the penalty on weights that differ from the defaults

popularity: {}

trending:  # without dates, it ranks as popularity does
  half_life_days: null  # of an event's weight; null lets validation choose

transitions:
  tau: null  # the smoothing of the counts; null lets validation choose, as for the next
  recency: null  # the weight of each step of a history, relative to the next step
  lags: 10  # an item follows another within this many steps
  neighbours: 1000  # of each item, at most

buy_again:  # needs binarize.repeats: keep, or event types
  half_life: auto  # in a user's steps; auto lets validation choose, and null counts all alike

als:
  factors: 64
  l2: 30
  alpha: 5  # the confidence of a seen item; an unseen item has 1
  iterations: 15
  seed: 0
  fallback: null  # the weight of popularity; null lets validation choose, and 0 disables it

item_knn:
  similarity: bm25  # or cosine
  neighbours: 100  # of each item
  k1: 1.2  # BM25's constants
  b: 0.5  # length normalization, which scales down popular items
  fallback: null  # the weight of popularity; null lets validation choose, and 0 disables it

ease:
  l2: 500  # the ridge penalty
  half_life: null  # in events of a user's history; a number weights recent ones more
  fallback: null  # the weight of popularity; null lets validation choose, and 0 disables it

evaluate:
  k: [10]  # cutoffs; a change retrains nothing
  metrics: [hr, ndcg]  # those that DVC shows; also recall, mrr, coverage and novelty
  segments: [user_activity, item_popularity]  # also any column of the log or of source.items
  seed: 0  # of the bootstrap

export:
  models: []  # such as [gmf]: each is fitted on all interactions, and written to data/export
  seed: 0  # of the run that chose its epoch

tune:  # for `ncf tune`; no stage reads it
  figure: null  # the validation metric to maximize; null is stop_on, or else the model's default
  round: 8  # trials that are proposed together, and so the most that run at once
  seed: 0
  prune: true  # stop a trial that falls below the earlier rounds
  spaces: {}  # changes to a model's space, such as {gmf: {factors: [16, 32]}}
