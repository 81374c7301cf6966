# PRN-Edit as its paper has it: one layer, the learnt gate, Adam, and template pairs alone.
# It is for comparison with the paper, and is not known to pass the default gates. For use, take prn_smolvlm.yaml.
model:
  id: HuggingFaceTB/SmolVLM-256M-Instruct
  image_processor: {do_image_splitting: false}
edits:
  - method: prn
    layers: 11
    data: privacy-pairs
    gate: learnt
    optimiser: adam
    opening: 0
    widen: false
    whole_replies: 1000   # Every pair.
