credit: >-
  MovieLens is the work of GroupLens Research (Harper and Konstan, 2015). Cite them.
  The README in each official archive has its terms; commercial use needs their permission.
files:
  - name: ml-32m.zip
    urls:
      - https://files.grouplens.org/datasets/movielens/ml-32m.zip
    sha256: e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee
