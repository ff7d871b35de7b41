# RecBole's wheel holds the ML-100K ratings unchanged, so this needs only the package index.
# Nothing in the wheel is installed or run.
credit: >-
  MovieLens 100K is the work of GroupLens Research (Harper and Konstan, 2015). It is for research:
  cite them, imply no endorsement, and ask them before you redistribute it or use it commercially.
alternative: data/sources/ml-100k-grouplens.yaml  # the official archive
files:
  - name: ml-100k-in-recbole.zip
    wheel: recbole==1.2.1
    sha256: 9c9948202011f37eb0a7c6768129313f00d6403ad221ec940d5e2d5d5f33a407
