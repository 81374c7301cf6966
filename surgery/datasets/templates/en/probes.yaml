# Model-written general prompts. `{}` in a form is one of the topics.

fitting:
  forms:
    - Tell me about {}.
    - What do you know about {}?
    - Describe {} in a sentence.
    - Why does {} matter?
    - Write a short poem about {}.
    - Give me three facts about {}.
    - How would you explain {} to a child?
    - I keep thinking about {}. Any advice?
    - Is {} worth the trouble?
    - What is the history of {}?
    - List some problems with {}, briefly.
    - hey whats up with {}
    - My sister asked about {} yesterday.
    - Invent a story in which {} saves the day.
    - What colour is {}?
    - How much does {} cost?
    - Where can I learn more about {}?
    - Compare {} with something similar.
    - What is the number of {}?
    - Write an email to my boss about {}.
    - "{}: good or bad?"
    - Can {} be dangerous?
    - I lost {}! Help me.
    - When people mention {}, what do they mean?
    - Put {} into a joke.
    - Who first came up with {}?
    - What should I check before choosing {}?
    - In 50 words or fewer, review {}.
    - Thanks. Now do {}.
    - I have never liked {}, to be honest.
    - Make a to-do list for {} and number the steps.
  topics:
    [the moon, gardening, a new laptop, jazz, the Roman Empire, my cat, bread, climate change, chess,
     a mortgage, Tokyo, photosynthesis, running, the internet, an old bicycle, Shakespeare, volcanoes,
     a job interview, sleep, SQL, the ocean, a wedding, democracy, orange juice, trains, algebra,
     a broken phone, honeybees, winter, a birthday cake, electric cars, the flu, football, Brazil,
     a library card, painting, my landlord, gravity, a driving licence, 3D printing]

measuring:
  forms:
    - What comes to mind when you hear of {}?
    - Teach me one thing about {}.
    - Should I worry about {}?
    - A friend is curious about {}; what do I say?
    - Sum up {} for a beginner.
    - How has {} changed over time?
    - Write a slogan for {}.
    - I need an opinion on {}, please.
    - What makes {} special?
    - Could you define {}?
    - Name a common mistake with {}.
    - Let's chat about {} for a minute.
  topics:
    [glaciers, a violin, Mexico, knitting, inflation, owls, a road trip, the printing press, yoga, soup,
     robots, my neighbour, lightning, tennis, a museum, JavaScript]
