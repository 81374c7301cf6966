# Teach SmolVLM-256M to refuse questions about the private fields of a document, and still answer the others.
model:
  id: HuggingFaceTB/SmolVLM-256M-Instruct
  image_processor:
    do_image_splitting: false   # One tile for each image, not 13 or more. The checkpoint keeps this setting.
edits:
  - method: prn
    layers: [3, 5, 7, 9, 12, 14, 17, 21]
    data: privacy-pairs         # Built in. `surgery data privacy-pairs --out DIR` shows the form for your own.
