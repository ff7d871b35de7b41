credit: >-
  MovieLens is the work of GroupLens Research (Harper and Konstan, 2015). Cite them.
  The README in each official archive has its terms; commercial use needs their permission.
files:
  - name: ml-latest-small.zip
    urls:
      - https://files.grouplens.org/datasets/movielens/ml-latest-small.zip
    sha256: 696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436
