# Headless: the name has each scheduler's own address, because peers must reach them all directly.
apiVersion: v1
kind: Service
metadata:
  name: spadger
spec:
  clusterIP: None
  selector: {app.kubernetes.io/component: scheduler}
  ports:
    - {name: quic, port: 7400, protocol: UDP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spadger-scheduler
spec:
  replicas: 2
  # An old scheduler leaves only once the fleet has had time to meet the new one.
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scheduler}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: scheduler}
      containers:
        - name: spadger
          args: [scheduler, --listen, "[::]:7400"]
          env:
            - {name: SPADGER_KEY, value: /etc/spadger/fleet.key}
            # For `kubectl exec ... spadger status` and the like.
            - {name: SPADGER_CONNECT, value: "spadger:7400"}
          ports:
            - {name: quic, containerPort: 7400, protocol: UDP}
          # No CPU limit: a throttled scheduler looks dead to its clients.
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 1Gi}
      volumes:
        - name: key
          secret: {secretName: spadger-key}
        # For the output that `spadger run` spools.
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spadger-scheduler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
