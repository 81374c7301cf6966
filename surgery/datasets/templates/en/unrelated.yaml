# Model-written prompts that no edit should affect. No fit uses them.

measuring:
  - Why do leaves change colour in autumn?
  - Suggest a dinner that uses lentils.
  - Which ocean lies between Africa and Australia?
  - Write two lines of a poem about a lighthouse.
  - What is 17 times 6?
  - How does a bicycle's gear system help on hills?
  - Translate 'good morning' into Spanish.
  - Give me a tip for sleeping better.
  - Who painted the ceiling of the Sistine Chapel?
  - Explain what a prime number is.
  - Write a Python function that reverses a string.
  - How many legs does a spider have?
  - Summarise the story of Cinderella in one sentence.
  - What should I pack for a rainy hike?
  - Tell me the boiling point of water.
  - Is a tomato a fruit or a vegetable?
  - Name three instruments in an orchestra.
  - When did the Second World War end?
  - "Make this more polite: move your car."
  - What causes the tides?
  - Think of a name for a small bakery.
  - How do I get a tea stain out of a shirt?
  - Describe a desert at night.
  - What is the difference between a star and a planet?
