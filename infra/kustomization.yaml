# The services of compose.yaml, on a cluster that has the Dask operator: infra/make-env && kubectl apply -k infra
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dnb

resources:
  - kubernetes/namespace.yaml
  - kubernetes/s3.yaml
  - kubernetes/prefect.yaml
  - kubernetes/dask.yaml

images:
  - name: dnb
    newName: registry.example.com/dnb  # where you pushed the image
    newTag: "1"

generatorOptions:
  disableNameSuffixHash: true  # Kustomize would not rename the references inside a DaskCluster.

secretGenerator:
  - name: credentials
    envs: [.env]

configMapGenerator:
  - name: pipeline
    files: [dnb.toml]
  - name: s3-client
    literals:
      - AWS_ENDPOINT_URL=http://s3:8333
      - AWS_DEFAULT_REGION=us-east-1
      - AWS_EC2_METADATA_DISABLED=true
