apiVersion: v1
kind: Namespace
metadata:
  name: dnb
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Whoever reaches a Dask scheduler can run code on its workers, so only this namespace gets in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: same-namespace
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
---
# The operator asks the scheduler which workers to retire.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dask-operator
spec:
  podSelector:
    matchLabels: {dask.org/component: scheduler}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
