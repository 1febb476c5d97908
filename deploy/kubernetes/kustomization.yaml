# A fleet in the namespace `spadger`. It needs the Secrets `spadger-key` and `spadger-worker-key`: see docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: spadger
resources:
  - namespace.yaml
  - schedulers.yaml
  - workers.yaml
  - keeper.yaml
patches:
  - path: pod.yaml
    target: {kind: Deployment|StatefulSet}
labels:
  - pairs: {app.kubernetes.io/name: spadger}
    includeSelectors: true
images:
  - name: spadger
    newName: registry.example.com/spadger
    newTag: 0.3.0
