apiVersion: apps/v1
kind: Deployment
metadata:
  name: spadger-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      containers:
        - name: spadger
          args: [worker, --allow-commands]
          env:
            - name: SPADGER_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # The request, rounded up. Otherwise a worker takes a slot for each of its node's cores.
            - name: SPADGER_SLOTS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu, divisor: "1"}
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spadger-worker
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
