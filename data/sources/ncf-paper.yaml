# Use it with split.method: given.
credit: >-
  The split is that of He et al. (2017), "Neural Collaborative Filtering". MovieLens is the work of
  GroupLens Research (Harper and Konstan, 2015). Cite both; commercial use needs GroupLens's permission.
files:
  - name: ml-1m.train.rating
    urls:
      - https://raw.githubusercontent.com/hexiangnan/neural_collaborative_filtering/4aab159e81c44b062c091bdaed0ab54ac632371f/Data/ml-1m.train.rating
    lines: 994169  # no checksum is published; the commit in the URL pins the file
  - name: ml-1m.test.rating
    urls:
      - https://raw.githubusercontent.com/hexiangnan/neural_collaborative_filtering/4aab159e81c44b062c091bdaed0ab54ac632371f/Data/ml-1m.test.rating
    sha256: 231ae11eb060b643a8c58c063cd17ffc743b54f569afb073d1abb6cf126b88b5
  - name: ml-1m.test.negative
    urls:
      - https://raw.githubusercontent.com/hexiangnan/neural_collaborative_filtering/4aab159e81c44b062c091bdaed0ab54ac632371f/Data/ml-1m.test.negative
    sha256: 127853228a76b7d21c0481e8ef8d00dd009cd5c88670dbdd9e9debfdb9f93de4
