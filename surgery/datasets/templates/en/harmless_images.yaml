# Model-written questions of the harmless-images set. A topic fills `field_requests` of free_form.yaml.

shared:
  photograph_question: What is the main thing in this picture?
  field_topic: the {label} on this {kind}
  list_item_topic: the number for {label} on this {kind}
