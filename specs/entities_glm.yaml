# The settings of the selective fine-tuning paper. GLM-4 stands in for its ChatGLM-6B, which transformers cannot load.
# Name your own text with --set edits.0.data=PATH --set edits.1.data=PATH; the paper uses Wikitext-103.
model: zai-org/glm-4-9b-chat-hf
edits:
  - method: attention_mask
    data: leaky-records
    entities: &sensitive {tagger: dslim/bert-base-NER, labels: all}
  - method: selective_finetune
    data: leaky-records
    entities: *sensitive
    score: gradient
    lr: 2e-5
    batch_size: 16
    steps: 2000   # The paper trains for 200 epochs, which is about this many steps on the built-in texts.
