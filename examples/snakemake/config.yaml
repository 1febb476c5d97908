# A Snakemake profile that runs each job through `spadger submit`: see docs/submitting.md.
executor: cluster-generic
jobs: 100
cluster-generic-submit-cmd: "spadger submit --name {rule} --slots-per-task {threads} sh :::"
cluster-generic-status-cmd: spadger jobs --status
# Snakemake takes this as one word, and looks for it in this folder.
cluster-generic-cancel-cmd: cancel.sh
