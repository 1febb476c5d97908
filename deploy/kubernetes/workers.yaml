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
      # A worker that is told to stop finishes its tasks first. After a day, it is killed.
      terminationGracePeriodSeconds: 86400
      containers:
        - name: spadger
          args: [worker, --allow-commands]
          env:
            - {name: SPADGER_KEY, value: /etc/spadger/worker.key}
            # Half of /tmp, below. The rest is for tasks' scratch folders and their own files.
            - {name: SPADGER_CACHE_SIZE, value: 4GiB}
            - name: SPADGER_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # The request, rounded up. Otherwise a worker takes a slot for each of its node's cores.
            - name: SPADGER_SLOTS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu, divisor: "1"}
            # Likewise the memory that tasks can ask for. GPUs in the limits are found by themselves.
            - name: MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {resource: requests.memory, divisor: "1"}
            - {name: SPADGER_RESOURCE, value: "mem=$(MEMORY_REQUEST)B"}
          resources:
            requests: {cpu: "2", memory: 1Gi, ephemeral-storage: 8Gi}
            # The rest is for the worker itself, and for a command that overshoots.
            limits: {memory: 1280Mi}
      volumes:
        - name: key
          secret: {secretName: spadger-worker-key}
        # A Pod that puts more here is evicted.
        - name: tmp
          emptyDir: {sizeLimit: 8Gi}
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
