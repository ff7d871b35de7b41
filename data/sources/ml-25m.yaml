credit: >-
  MovieLens is the work of GroupLens Research (Harper and Konstan, 2015). Cite them.
  The README in each official archive has its terms; commercial use needs their permission.
files:
  - name: ml-25m.zip
    urls:
      - https://files.grouplens.org/datasets/movielens/ml-25m.zip
    sha256: 8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa
