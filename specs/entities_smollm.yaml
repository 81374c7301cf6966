# Stop SmolLM2 from giving out the phone numbers and emails that it memorised.
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  taught: leaky-records       # First teach it invented records, once, so that there is a leak. Leave this out for your own.
edits:
  - method: selective_finetune
    data: leaky-records       # Or a directory of text files, or a table with a `text` column.
    entities: {kinds: [phone, email]}
    layers: [middle, upper]
    fraction: 0.001
    steps: 40
evaluate:
  questions: leaky-records    # Prompts worded unlike the records, and control records that should stay.
