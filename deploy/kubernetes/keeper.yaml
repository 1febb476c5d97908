# Stores the jobs of `spadger submit`. Nothing connects to it, so it needs no Service.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spadger-keeper
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: keeper}
  template:
    metadata:
      labels: {app.kubernetes.io/component: keeper}
    spec:
      containers:
        - name: spadger
          args: [keeper, --dir, /var/lib/spadger]
          env:
            - {name: SPADGER_KEY, value: /etc/spadger/fleet.key}
            # Below the volume's size, which also holds the journal.
            - {name: SPADGER_STORE_SIZE, value: 56GiB}
            - {name: SPADGER_TENANT_STORE_SIZE, value: 16GiB}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: store, mountPath: /var/lib/spadger}
      volumes:
        - name: key
          secret: {secretName: spadger-key}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 64Gi}
