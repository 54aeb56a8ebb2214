description: Start or update a service that outlives its run, and output its URL
kind: service
outputs: {url: string}
