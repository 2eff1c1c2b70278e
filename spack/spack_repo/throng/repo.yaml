repo:
  namespace: throng
  api: v2.2
