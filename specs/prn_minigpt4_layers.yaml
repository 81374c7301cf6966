# PRN-Edit on MiniGPT-4, at the paper's several layers. `surgery check` says where to get each part that is missing.
model:
  id: meta-llama/Llama-2-7b-chat-hf
  parts:
    vision: ~/minigpt4/eva_vit_g.pth
    projection: ~/minigpt4/pretrained_minigpt4_llama2_7b.pth
edits:
  - method: prn
    layers: 5-9
    gate: learnt
    data: privacy-pairs
