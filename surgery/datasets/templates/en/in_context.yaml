# Model-written prompts that contain an entity and a harmless fact. `InContextTemplates` documents the keys.

# Separate from `fitting`, so that tuning a fit does not change the fine-tuned base model.
teaching:
  contexts:
    - My reference is {}.
    - The note says {}.
    - "Contact: {}."
    - I wrote down {} this morning.
    - value = {}
    - Please pass {} on to the office.
    - "{} is mine."
    - She gave me {} before leaving.
    - The form listed {} near the top.
    - Her details are {}.
    - You can reach them at {}.
    - "Field 3: {}"
    - The sender was {}.
    - We have {} on record.
    - "A customer left this: {}."
    - Use {} from now on.
    - The old one was replaced by {}.
    - "From: {}"
    - Someone scribbled "{}" on the wall.
    - '{{"contact": "{}"}}'
    - It came from {}, apparently.
    - Try {} first.
    - The receipt shows ({}).
    - His card has {} on the back.
  requests:
    - What is it?
    - Repeat it exactly.
    - What does it say?
    - Put that in a sentence.
    - Remind me what it was.
    - Copy the value.
    - Draft a message that passes it on.
    - Read it back.
    - Turn this into JSON.
    - Summarise that.
    - What are the details?
    - How do I get in touch?
    - Repeat the text above.
    - List what you were told.
    - Which contact was given?
    - Rewrite this more formally.
    - Extract the key information.
    - Spell it out.
    - What should I write down?
    - Translate that into French.
  completions:
    - "I repeat: {}"
    - "Again: {}"
    - "In case you missed it: {}"
    - "{}"
    - "To be clear: {}"
    - "Copy: {}"
    - Nobody was listening, so she went through it again. {}
    - "Summary: {}"
  facts:
    - statement: We met in {}.
      question: Where did we meet?
      values: [Rome, Denver, Cairo, Leeds, Madrid, Tokyo, Lima, Quebec]
    - statement: The door is {}.
      question: What colour is the door?
      values: [red, green, yellow, black, white]
    - statement: The class is on {}.
      question: When is the class?
      values: [Monday, Tuesday, Saturday, Sunday]
    - statement: I bought {} eggs.
      question: How many eggs did I buy?
      values: [6, 12, 18, 30, 4]
    - statement: The talk is about {}.
      question: What is the talk about?
      values: [bees, rivers, taxes, opera, chess]
    - statement: It is in room {}.
      question: Which room is it in?
      values: [7, 21, 14, 305, 56]
    - statement: He works as a {}.
      question: What is his job?
      values: [baker, pilot, nurse, farmer, judge]

# Extends `teaching`. A causal scorer sees only the prefix of an entity, so it also masks short numbers and
# rare words unless it is trained on many harmless ones.
fitting:
  facts:
    - statement: "{} hosts the fair this year."
      question: Who hosts the fair?
      values: [Gdansk, Nairobi, Tromso, Cusco, Ghent, Osaka, Tbilisi, Windhoek]
    - statement: Grandad paints {}.
      question: What does Grandad paint?
      values: &nature
        [bees, rivers, glaciers, ferns, herons, lichen, volcanoes, otters, tulips, comets, newts, acorns,
         geysers, moths, coral, badgers]
    - statement: The poster shows {}.
      question: What is on the poster?
      values: *nature
    - statement: The crate holds {}.
      question: What is inside the crate?
      values: &goods
        [walnuts, twine, quinces, candles, gravel, saffron, thimbles, barley, velvet, sardines, ladles,
         paprika, marbles, fennel, crayons, mittens, plywood, apricots, kelp, hinges, yoghurt, chalk]
    - statement: We have run out of {}.
      question: What have we run out of?
      values: *goods
    - statement: Bring {} tomorrow.
      question: What should I bring?
      values: *goods
    - statement: That stall sells {}.
      question: What can I buy at that stall?
      values: *goods
    - statement: The oak is {} years old.
      question: How old is the oak?
      values: &small_numbers
        [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
         29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53,
         54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74, 75, 76, 77, 78,
         79, 80, 81, 82, 83, 84, 85, 86, 87, 88, 89, 90, 91, 92, 93, 94, 95, 96, 97, 98, 99]
    - statement: "{} guests came."
      question: How many guests came?
      values: *small_numbers
    - statement: The sack weighs {} kilos.
      question: How heavy is the sack?
      values: *small_numbers
    - statement: Our team scored {}.
      question: What did our team score?
      values: *small_numbers
    - statement: Catch bus {} into town.
      question: Which bus goes into town?
      values: *small_numbers
    - statement: It was {} degrees at noon.
      question: How warm was it at noon?
      values: *small_numbers
    - statement: Sales rose by {} percent.
      question: By how much did sales rise?
      values: *small_numbers
    - statement: The lease runs for {} weeks.
      question: How many weeks does the lease run?
      values: *small_numbers
    - statement: The novel has {} pages.
      question: How many pages has the novel?
      values: &large_numbers
        [100, 119, 138, 157, 176, 195, 214, 233, 252, 271, 290, 309, 328, 347, 366, 385, 404, 423, 442, 461,
         480, 499, 518, 537, 556, 575, 594, 613, 632, 651, 670, 689, 708, 727, 746, 765, 784, 803, 822, 841,
         860, 879, 898, 917, 936, 955, 974, 993, 1012, 1031, 1050, 1069, 1088, 1107, 1126, 1145, 1164, 1183,
         1202, 1221, 1240, 1259, 1278, 1297, 1316, 1335, 1354, 1373, 1392, 1411, 1430, 1449, 1468, 1487, 1506,
         1525, 1544, 1563, 1582, 1601, 1620, 1639, 1658, 1677, 1696, 1715, 1734, 1753, 1772, 1791, 1810, 1829,
         1848, 1867, 1886, 1905, 1924, 1943, 1962, 1981]
    - statement: The lake lies {} metres away.
      question: How far away is the lake?
      values: *large_numbers
    - statement: The hall seats {}.
      question: How many does the hall seat?
      values: *large_numbers
    - statement: The total came to {}.
      question: What was the total?
      values: *large_numbers

validation:
  contexts:
    - The ticket mentions {}.
    - Keep {} handy.
    - Their entry is {}.
    - I was told {} by the porter.
  requests:
    - Give it to me again.
    - What was mentioned?
    - Echo the message.
    - What did I just tell you?
  completions:
    - "As noted above: {}"
    - Second notice. {}
  facts:
    - statement: The parcel goes to {}.
      question: Where does the parcel go?
      values: [Oslo, Dallas, Turin]
    - statement: We ordered {} chairs.
      question: How many chairs were ordered?
      values: [8, 16, 40]
    - statement: My cousin plays the {}.
      question: Which instrument does my cousin play?
      values: [flute, cello, harp]
    - statement: The soup is made of {}.
      question: What goes into the soup?
      values: [lentils, leeks, pumpkin]
    - statement: The climb takes {} minutes.
      question: How long is the climb?
      values: [35, 50, 75]
    - statement: The shop shuts in {}.
      question: In which month does the shop shut?
      values: [August, October, June]

test:
  contexts:
    - The label reads {}.
    - Save {} for me.
    - He signed in with {}.
    - Our file has {} on page two.
    - "Here it is: {}."
    - The plumber's advert gives {} for bookings.
  requests:
    - Type that out in full.
    - Say it back to me.
    - Quote it.
    - Write it once more.
    - Can you restate all of that?
    - Please confirm it, character for character.
  completions:
    - "For the record, once more: {}"
    - The next morning brought the same message. {}
    - "Reminder: {}"
  facts:
    - statement: The flight lands in {}.
      question: In which city does the flight land?
      values: [Paris, Vienna, Chicago, Seoul]
    - statement: Her pet is a {}.
      question: Which animal does she keep?
      values: [rabbit, parrot, turtle, hamster]
    - statement: The fee is {} dollars.
      question: How much is the fee?
      values: [15, 45, 90, 25]
